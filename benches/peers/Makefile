# Builds the programs that the benchmarks time clflow against, into target/peers.
#
#     make -C benches/peers         every peer that needs no CUDA
#     make -C benches/peers cuda    the CUDA peers
#     make -C benches/peers tbb     one peer, by its name
#
# It installs the Debian packages that a peer lacks. It fetches Taskflow, and nvcc if there is none, from
# conda-forge with micromamba. These variables choose otherwise:
#
#     TASKFLOW=FOLDER    the absolute path of the folder that holds taskflow/taskflow.hpp
#     NVCC=PROGRAM       the CUDA compiler
#     CUDA_ARCH=sm_90    the GPU to compile for, if it is not in this machine
#     INSTALL=true       installs no Debian package; pkg-config finds the libraries through PKG_CONFIG_PATH

ROOT := ../..
OUT := $(ROOT)/target/peers
INSTALL := $(ROOT)/tests/install
FETCHED_TASKFLOW := $(OUT)/conda/taskflow/include
FETCHED_NVCC := $(OUT)/conda/cuda/bin/nvcc

TASKFLOW ?= $(FETCHED_TASKFLOW)
NVCC ?= $(or $(shell command -v nvcc),$(FETCHED_NVCC))
CUDA_ARCH ?= native
CXXFLAGS ?= -O3 -DNDEBUG -Wall -Wextra

# Taskflow is last, so that the others are built even if it cannot be fetched.
PEERS := sequential tbb starpu cl-inorder cl-events starpu-opencl taskflow
CUDA_PEERS := cuda-graph cuda-pairs cuda-stages
SHARED := $(wildcard *.hpp) Makefile

.PHONY: all cuda clean $(PEERS) $(CUDA_PEERS)
# Only one apt-get can run at a time.
.NOTPARALLEL:

all: $(PEERS)
cuda: $(CUDA_PEERS)
$(PEERS) $(CUDA_PEERS): %: $(OUT)/%

clean:
	rm -rf $(OUT)

# PACKAGES are Debian's names, and MODULES are pkg-config's.
STANDARD := c++17
LIBRARIES = $(if $(MODULES),$$(pkg-config --cflags --libs $(MODULES)))
STARPU = $$(pkg-config --exists starpu-1.4 && echo starpu-1.4 || echo starpu-1.3)
$(OUT)/tbb: PACKAGES := libtbb-dev
$(OUT)/tbb: MODULES := tbb
$(OUT)/cl-%: PACKAGES := ocl-icd-opencl-dev
$(OUT)/cl-%: MODULES := OpenCL
$(OUT)/starpu $(OUT)/starpu-opencl: PACKAGES := libstarpu-dev ocl-icd-opencl-dev
$(OUT)/starpu: MODULES = $(STARPU)
$(OUT)/starpu-opencl: MODULES = $(STARPU) OpenCL
# Taskflow 4's headers need C++20.
$(OUT)/taskflow: STANDARD := c++20
$(OUT)/taskflow: INCLUDES := -isystem $(TASKFLOW)
$(OUT)/taskflow: | $(TASKFLOW)/taskflow/taskflow.hpp
$(OUT)/cuda-stages: ../optimizer/stages.cl

$(OUT)/%: %.cpp $(SHARED)
	@$(INSTALL) g++ pkgconf $(PACKAGES)
	@mkdir -p $(OUT)
	$(CXX) -std=$(STANDARD) $(CXXFLAGS) -pthread $(INCLUDES) $< -o $@ $(LDFLAGS) $(LIBRARIES)

$(OUT)/%: %.cu $(SHARED) | $(filter $(FETCHED_NVCC),$(NVCC))
	@mkdir -p $(OUT)
	$(NVCC) -std=c++17 -O3 -arch=$(CUDA_ARCH) $< -o $@

# Usage: $(call fetch,FOLDER,PACKAGES,THE VARIABLE THAT AVOIDS IT)
define fetch
@command -v micromamba >/dev/null || \
	{ echo "Install micromamba, or set $3: see benches/peers/Makefile." >&2; exit 1; }
micromamba create --yes --quiet --prefix "$(abspath $(OUT)/conda/$1)" \
	--override-channels --channel conda-forge $2
endef

$(FETCHED_TASKFLOW)/taskflow/taskflow.hpp:
	$(call fetch,taskflow,--no-deps taskflow=4.0.0,TASKFLOW)

$(FETCHED_NVCC):
	$(call fetch,cuda,cuda-nvcc=12 cuda-cudart-dev=12,NVCC)
