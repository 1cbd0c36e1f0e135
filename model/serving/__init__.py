"""The saved model and its uses: its card, prediction and export."""
