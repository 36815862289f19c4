"""The Numba back end. Importing it costs half a second, so it waits until an emulator is used in earnest."""
