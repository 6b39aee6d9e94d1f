package lambda

// SetEnv updates an idle function's environment, which ends its sandboxes.
func (s *Service) SetEnv(env []string) {
	s.mu.Lock()
	s.config.Env = env
	s.mu.Unlock()
	s.Recycle()
}
