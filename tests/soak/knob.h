/* How long and how hard a soak runs comes from the environment; the defaults are for CI. */
#pragma once

/* The variable as a whole number, or `otherwise` if it is unset or blank. Fails the case if it is
 * anything else, or out of range. */
int knob(const char *variable, int otherwise, int least, int most);
