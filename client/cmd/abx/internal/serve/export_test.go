package serve

// Patterns lists the routes that need a key.
func (s *Service) Patterns() []string {
	return mapped(s.routes(), func(r route) string { return r.pattern })
}

// ContentPatterns lists the routes that take a volume's token.
func ContentPatterns() []string {
	return mapped(contentRoutes(), func(r contentRoute) string { return r.pattern })
}
