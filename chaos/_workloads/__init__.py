"""The actors that a trial runs, each with a plain function that predicts its outcome."""
