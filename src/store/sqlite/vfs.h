#pragma once

/* Registers the file layer of the connection that writes. It needs `synchronous = FULL`. */
#define WRITER_VFS "taskd-writer"
void vfs_register(void);
