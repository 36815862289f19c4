"""What a fit gives: chains, their diagnostics, plots, and the folder that holds them."""
