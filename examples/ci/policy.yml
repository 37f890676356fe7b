# Reviews a pull request that changes the policy. Copy this to .github/workflows/, and set the
# repository variables POSTERN_URL and POSTERN_SHA256 to your build of postern.
name: policy

on:
  pull_request:
    paths: ["policy/**"]

permissions:
  actions: read # for the upload, in a private repository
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

      # Status 1 is an answer, which the last step acts on. GitHub would show silenced findings too.
      - name: Write the findings
        run: |
          postern policy check --format sarif policy > "$RUNNER_TEMP/all.sarif" || [ $? -eq 1 ]
          jq 'del(.runs[].results[]? | select(.suppressions | length > 0))' "$RUNNER_TEMP/all.sarif" > "$RUNNER_TEMP/policy.sarif"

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
        run: |
          mark='<!-- postern policy diff -->'
          { echo "$mark"; cat "$RUNNER_TEMP/diff.md"; } > "$RUNNER_TEMP/comment.md"
          comments="repos/$GITHUB_REPOSITORY/issues/$NUMBER/comments"
          ours=$(gh api --paginate "$comments" --jq ".[] | select(.user.login == \"github-actions[bot]\" and (.body | startswith(\"$mark\"))) | .id" | tail -n 1)
          if [ -n "$ours" ]; then
            gh api --silent --method PATCH "repos/$GITHUB_REPOSITORY/issues/comments/$ours" --field "body=@$RUNNER_TEMP/comment.md"
          else
            gh api --silent "$comments" --field "body=@$RUNNER_TEMP/comment.md"
          fi

      - name: Check, test and format
        if: ${{ !cancelled() }}
        run: |
          postern policy check --strict policy
          postern policy test policy
          postern policy fmt --check policy
