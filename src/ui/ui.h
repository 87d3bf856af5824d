/* The dashboard: the files of src/ui/web, served from the binary. */
#pragma once

/* Adds the routes; call it after engine_start. */
void ui_start(void);
