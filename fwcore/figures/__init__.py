"""Results as pictures: plotly for the screen, matplotlib for print."""
