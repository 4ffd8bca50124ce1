# Usage: sed -z -f style.sed
#
# Gives lowdown's output the habits of a man page.

# man-db misreads this line, and finds the encoding by itself.
s/^[^\n]*coding: utf-8[^\n]*\n//

# Names must not be broken, nor stretched apart.
s/\.TH [^\n]*/&\n.nr HY 0\n.nh\n.ad l/

# A terminal has one typeface, so literal text is bold.
s/\\fC/\\fB/g
s/\n\.ft CR\n/\n.ft B\n/g

# An ASCII minus, which can be searched for and pasted.
s/\([^\\]\)--/\1\\-\\-/g
s/\([[:alnum:]]\)-\([[:alnum:]]\)/\1\\-\2/g

# A real tagged list. The imitation shows gaps where a page would end.
s/\n\.LP\n\([^\n]*\)\n\.if n \\\n\.sp -1v\n\.if t \\\n\.sp -0.25v\n\.IP "" 5n/\n.TP\n\1/g
