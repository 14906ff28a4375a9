// Classifies a handwritten digit without Python.
//
//	opweave compile examples/digits --library --name digits -o build
//	go run examples/go/main.go
package main

/*
#cgo CFLAGS: -I${SRCDIR}/../../build
#cgo LDFLAGS: -L${SRCDIR}/../../build -Wl,-rpath,${SRCDIR}/../../build -ldigits
#include "digits.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"unsafe"
)

const seven = "  ##### " + "  ...## " + "     #. " + "  .###. " +
	"  .##.  " + "   #.   " + "  .#    " + "  ##    "

// classify takes 64 pixels for each image. An instance serves one goroutine at a time.
func classify(instance *C.digits_instance, pixels []float32) ([]int64, error) {
	shape := []C.int64_t{C.int64_t(len(pixels) / 64), 8, 8, 1}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&pixels[0])
	pinner.Pin(&shape[0])
	image := C.DLTensor{
		data:   unsafe.Pointer(&pixels[0]),
		device: C.DLDevice{device_type: C.kDLCPU},
		ndim:   4,
		dtype:  C.DLDataType{code: C.kDLFloat, bits: 32, lanes: 1},
		shape:  &shape[0],
	}
	var outputs [C.DIGITS_OUTPUTS]C.DLTensor
	if C.digits_run(instance, &image, &outputs[0]) != C.DIGITS_OK {
		return nil, errors.New(C.GoString(C.digits_error(instance)))
	}
	// The outputs are the instance's, so copy what must outlast the next run.
	return append([]int64{}, unsafe.Slice((*int64)(outputs[0].data), *outputs[0].shape)...), nil
}

func main() {
	instance := C.digits_create()
	defer C.digits_destroy(instance)
	var pixels []float32
	for _, mark := range seven {
		pixels = append(pixels, map[rune]float32{'#': 16, '.': 8}[mark])
	}
	digits, err := classify(instance, pixels)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(digits)
}
