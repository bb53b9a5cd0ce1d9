"""Making and maintaining each party's folder: keys, certificates, config and pinned peers."""
