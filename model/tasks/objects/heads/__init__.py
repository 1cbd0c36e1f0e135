"""The three heads (heatmap, edges and tutorial), and what their losses and decoding share."""
