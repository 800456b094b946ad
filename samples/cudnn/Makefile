PROGRAM := cudnn
LIBRARIES := -lcudnn
include ../common/sample.mk
