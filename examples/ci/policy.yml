# Reviews a pull request that changes the policy. Copy this to .github/workflows/, and set the
# repository variables POSTERN_URL and POSTERN_SHA256 to your build of postern.
name: policy

on:
  pull_request:
    paths: ["policy/**"]

permissions:
  contents: read
  pull-requests: write
  security-events: write

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge, and the base that is its first parent
          persist-credentials: false

      - name: Install postern
        env:
          URL: ${{ vars.POSTERN_URL }}
          SHA256: ${{ vars.POSTERN_SHA256 }}
        run: |
          curl -fsSL --create-dirs -o "$RUNNER_TEMP/bin/postern" "$URL"
          echo "$SHA256  $RUNNER_TEMP/bin/postern" | sha256sum --check
          chmod +x "$RUNNER_TEMP/bin/postern"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"

      # Status 1 is an answer, which the last step acts on.
      - name: Write the findings
        run: postern policy check --format sarif policy > "$RUNNER_TEMP/policy.sarif" || [ $? -eq 1 ]

      - uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ runner.temp }}/policy.sarif
          category: postern

      - name: Compare with the base
        run: |
          base="$RUNNER_TEMP/base"
          mkdir -p "$base/policy"
          if git cat-file -e HEAD^:policy; then
            git archive HEAD^ | tar -x -C "$base"
          else
            touch "$base/policy/empty.hcl"
          fi
          postern policy diff --format markdown "$base/policy" policy > "$RUNNER_TEMP/diff.md" || [ $? -eq 1 ]
          cat "$RUNNER_TEMP/diff.md" >> "$GITHUB_STEP_SUMMARY"

      # A fork's token cannot comment; its diff is in the job's summary.
      - name: Post the diff
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/diff.md"

      - name: Check, test and format
        if: ${{ !cancelled() }}
        run: |
          postern policy check --strict policy
          postern policy test policy
          postern policy fmt --check policy
