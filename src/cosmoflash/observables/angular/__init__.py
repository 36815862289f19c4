"""Angular spectra of any set of tracers, in the Limber approximation, and the statistics that are made of them."""
