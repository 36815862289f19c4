"""One point in parameter space, and the emulators or exact codes that predict its observables."""
