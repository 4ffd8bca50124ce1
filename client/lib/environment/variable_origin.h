/* Where a process's environment has come from. */
#pragma once

/*
 * How many of this process's ancestors, from its parent up, were started with its own value of the
 * variable. The fewer, the nearer is the launcher that has set it.
 */
unsigned variable_origin_distance(const char *name);
