# The example uses the public header and the shared library alone.
noinst_PROGRAMS = charmodel
charmodel_SOURCES = \
	client/examples/charmodel.c \
	client/examples/mesh.c \
	client/examples/mesh.h \
	client/examples/network.c \
	client/examples/network.h
charmodel_LDADD = libepochd.la -lm
charmodel_LDFLAGS = -no-install

EXTRA_DIST += \
	client/examples/accelerate_loop.py \
	client/examples/ddp_digits.py \
	client/examples/demo.sh \
	client/examples/fsdp_reshard.py \
	client/examples/jax_tree.py \
	client/examples/keras_digits.py \
	client/examples/lightning_digits.py \
	client/examples/mpi_ring.c \
	client/examples/slurm \
	client/examples/trainer_tiny.py
