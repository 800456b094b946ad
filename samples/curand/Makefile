PROGRAM := curand
LIBRARIES := -lcurand
include ../common/sample.mk
