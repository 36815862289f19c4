"""Fit physics that no emulator has, by learning a solver's difference from the emulators around the posterior."""
