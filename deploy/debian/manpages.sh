#!/bin/sh
# Writes a man page for each command's --help, and for each page of docs/. Usage: manpages.sh FOLDER PROGRAM...
set -eu
folder=$1
shift
mkdir -p "$folder"
day=$(date -u -d "@$SOURCE_DATE_EPOCH" +%F)

# page NAME SECTION SUMMARY turns Markdown on standard input into a man page.
page() {
	{
		printf '# NAME\n\n%s - %s\n\n' "$1" "$3"
		cat
	} | lowdown -s -Tman --out-no-smarty --parse-no-super \
		-M "title=$1" -M "section=$2" -M "date=$day" -M source=postern -o "$folder/$1.$2"
	# Text is set flush left, since a narrow cell with one long word cannot be justified. Newer groff reads AD.
	# It also lacks the font C, in which older lowdown sets code.
	sed -i -e '/^\.TH /a .ds AD l\n.ad l' -e 's/\\fC/\\fB/g' "$folder/$1.$2"
	gzip -9n "$folder/$1.$2"
}

# command_pages SUMMARY PROGRAM WORD... documents `PROGRAM WORD...` and the commands below it.
command_pages() (
	summary=$1
	shift
	name=$(echo "$@" | tr ' ' -)
	help=$(PATH=$PWD/bin "$@" --help)
	{
		echo "$help" | awk -v name="$name" -f deploy/debian/help.awk
		printf '\n# SEE ALSO\n\n%s\n' "$see_also"
	} | page "$name" 1 "$summary"
	echo "$help" | sed -n '/^Available Commands:/,/^$/s/^  //p' | while read -r word summary; do
		[ "$word" = help ] || command_pages "$summary" "$@" "$word"
	done
)

see_also=$(printf '%s(1), ' "$@")
see_also=${see_also%, }
for file in docs/*.md; do
	topic=$(basename "$file" .md)
	case $topic in
	architecture | performance) continue ;;
	policy | audit) section=5 ;;
	*) section=7 ;;
	esac
	see_also="$see_also, postern-$topic($section)"
	# The title becomes the summary, each heading moves up a level, and a link keeps only its text.
	sed -E '1s/.*/# DESCRIPTION/; s/^#(#+ )/\1/; s/\[([^]]+)\]\([^)]+\)/\1/g' "$file" |
		page "postern-$topic" "$section" "$(sed -n '1s/^# //p' "$file")"
done
for program; do
	command_pages "$("bin/$program" --help | head -1)" "$program"
done
