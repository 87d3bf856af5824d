#pragma once

/* Registers a file layer for SQLite that gathers the writes to a log. It needs `synchronous = FULL`. */
#define GATHER_VFS "gather"
void gather_register(void);
