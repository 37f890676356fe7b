# Turns the --help of the command `name` into the Markdown of its man page.

function plain(text) {
	gsub(/[][\\*_<>`]/, "\\\\&", text)
	return text
}

BEGIN { print "# DESCRIPTION\n" }
/^Use ".*" for more information/ { next }
/^[A-Z][A-Za-z ]*:$/ {
	section = toupper(substr($0, 1, length($0) - 1))
	print "\n# " section "\n"
	next
}
section == "AVAILABLE COMMANDS" && NF {
	word = $1
	sub(/^ *[^ ]+ +/, "")
	if (word != "help") print "**" name "-" word "**(1)\n: " plain($0) "\n"
	next
}
section ~ /FLAGS$/ && /^ +-/ {
	sub(/^ +/, "")
	match($0, /  +/)
	print "\n**" plain(substr($0, 1, RSTART - 1)) "**\n: " plain(substr($0, RSTART + RLENGTH))
	next
}
/^[ \t]/ { print "    " $0; next }
{ print plain($0) }
