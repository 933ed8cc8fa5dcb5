"""A `Detector` behind HTTP. All but `limits` needs the `serve` extra."""
