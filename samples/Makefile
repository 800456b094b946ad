# `make` builds every sample below this folder, `make run` also runs them, `make clean` tidies up.
# Each works in a single sample's folder too. NVIDIA's samples are built from their own folder.
CUDA_HOME ?= /usr/local/cuda
# Not every toolkit has these libraries.
LACKING := $(foreach name,curand cudnn,$(if $(wildcard $(CUDA_HOME)/include/$(name).h),,$(name)))
SAMPLES := $(filter-out nvidia $(LACKING),$(patsubst %/Makefile,%,$(wildcard */Makefile)))

all run clean: $(SAMPLES)

$(SAMPLES):
	$(MAKE) -C $@ $(MAKECMDGOALS)

.PHONY: all run clean $(SAMPLES)
