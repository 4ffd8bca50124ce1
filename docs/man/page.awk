# Usage: awk -f page.awk FRAME PAGE
#
# Puts a page of the manual in place of the frame's line "...", in the Markdown that makes a good
# man page: sections in capitals, no links, and each table as a list, which fits any terminal.

function without_links(text,    label) {
    while (match(text, /\[[^][]*\]\([^()]*\)/)) {
        label = substr(text, RSTART + 1, RLENGTH)
        label = substr(label, 1, index(label, "](") - 1)
        text = substr(text, 1, RSTART - 1) label substr(text, RSTART + RLENGTH)
    }
    return text
}

# Returns how many there are. A cell spells its own bars as \|.
function split_row(row, cells,    count, i) {
    gsub(/\\\|/, "\001", row)
    gsub(/^\| *| *\|$/, "", row)
    count = split(row, cells, / *\| */)
    for (i = 1; i <= count; i++)
        gsub(/\001/, "|", cells[i])
    return count
}

# The first cell is the term, and the last its meaning. Those between follow, under their headings.
function print_row(row,    cells, count, i) {
    count = split_row(row, cells)
    printf "%s\n: %s", cells[1], cells[count]
    for (i = 2; i < count; i++)
        if (cells[i] != "")
            printf "  \n%s: %s", headings[i], cells[i]
    print "\n"
}

NR == FNR {
    if ($0 == "...")
        past_gap = 1
    else if (past_gap)
        ending = ending $0 "\n"
    else
        print
    next
}

/^```/ { in_code = !in_code }
in_code || /^```/ { print; next }

{
    $0 = without_links($0)
    row = /^\|/ ? row + 1 : 0
}

row == 1 { split_row($0, headings) }
row > 2 { print_row($0) }
row || /^# / { next }

/^## / { $0 = toupper($0) }
/^##/ { $0 = substr($0, 2) }
{ print }

END { printf "%s", ending }
