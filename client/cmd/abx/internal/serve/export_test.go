package serve

// Patterns lists the routes that need a key.
func (s *Service) Patterns() []string {
	return mapped(s.routes(), func(r route) string { return r.pattern })
}
