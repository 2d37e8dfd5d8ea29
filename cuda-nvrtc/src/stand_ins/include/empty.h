// Stands in for two kinds of headers.
//
// Some declare only what NVRTC has built in, such as <assert.h>. Others declare only what cannot
// work on the device, such as <vector>, but many files include them without using them.
