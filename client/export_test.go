package client

// ForgetBash makes a sandbox use /bin/sh, as one without bash does.
func ForgetBash(s *Sandbox) { s.noBash.Store(true) }
