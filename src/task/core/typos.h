/* Names in the configuration that lead to no handler. They are no error, since a plugin may still come. */
#pragma once

/* Warns of each that was not so at the last call. */
void typos_warn_soon(void);
