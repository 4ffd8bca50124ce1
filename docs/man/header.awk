# Usage: awk -f header.awk epochd.h
#
# Gives the public header as a page of the manual. A comment that ends in dashes is a heading. Any
# other at the margin describes the declarations below it, up to a blank line or the next comment.

function flush(    text) {
    if (code != "")
        printf "```\n%s```\n\n", code
    if (comment != "") {
        text = comment
        gsub(/_/, "\\_", text)
        while (match(text, /`[^`]*\\_[^`]*`/))
            text = unescaped(text, RSTART, RLENGTH)
        if (code != "")
            gsub(/[^\n]*\n/, "> &", text)
        print text
    }
    code = comment = ""
}

function unescaped(text, start, size,    span) {
    span = substr(text, start, size)
    gsub(/\\_/, "_", span)
    return substr(text, 1, start - 1) span substr(text, start + size)
}

/^#ifdef __cplusplus/, /^#endif/ { next }
/^#(ifndef|define) EPOCHD_H$|^#include|^#endif/ { flush(); next }

/^\/\* .* -+ \*\/$/ {
    flush()
    gsub(/^\/\* | -+ \*\/$/, "")
    print "## " $0 "\n"
    next
}

/^\/\*/ {
    flush()
    in_comment = 1
}

in_comment {
    in_comment = !sub(/ *\*\/$/, "")
    was_text = /[a-zA-Z]/ || in_comment && !/^\/\*/
    sub(/^(\/| )\* ?/, "")
    if (was_text)
        comment = comment $0 "\n"
    next
}

# A struct may have blank lines within it.
/^typedef .*\{$/ { in_type = 1 }
/^\}/ { in_type = 0 }
/^$/ && !in_type { flush(); next }

# These are aligned for a wider page.
{ sub(/ +\\$/, " \\") }

{ code = code $0 "\n" }
