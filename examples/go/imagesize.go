// `image-size`: the format, width and height of the PNG, JPEG or GIF image in the payload, as JSON.
package main

/*
#include <stdlib.h>
#include <taskd/plugin.h>

extern int imageSize(taskd_task *task);
*/
import "C"

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif"
	_ "image/jpeg"
	_ "image/png"
	"unsafe"
)

//export imageSize
func imageSize(task *C.taskd_task) C.int {
	var size C.size_t
	start := C.taskd_payload(task, &size)
	payload := unsafe.Slice((*byte)(unsafe.Pointer(start)), size)

	config, format, err := image.DecodeConfig(bytes.NewReader(payload))
	if err != nil {
		message := C.CString(err.Error())
		defer C.free(unsafe.Pointer(message))
		return C.taskd_fail_with(task, C.TASKD_GAVE_UP, message)
	}
	result := fmt.Appendf(nil, `{"format":%q,"width":%d,"height":%d}`, format, config.Width, config.Height)
	return C.taskd_write(task, unsafe.Pointer(&result[0]), C.size_t(len(result)))
}

//export taskd_plugin_version
func taskd_plugin_version() C.uint32_t {
	return C.TASKD_INTERFACE_VERSION
}

//export taskd_plugin_start
func taskd_plugin_start(plugin *C.taskd_plugin) C.int {
	name := C.CString("image-size")
	defer C.free(unsafe.Pointer(name))
	return C.taskd_register(plugin, name, C.taskd_handler(C.imageSize))
}

func main() {}
