apogee completion fish | source
