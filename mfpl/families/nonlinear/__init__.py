"""Networks with activations, fitted by Levenberg-Marquardt or Adam."""
