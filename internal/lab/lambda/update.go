package lambda

// SetEnv updates an idle function's environment, which ends its sandboxes.
func (s *Service) SetEnv(env []string) {
	s.mu.Lock()
	s.config.Env = env
	s.mu.Unlock()
	s.Recycle()
}

// Update says that the file at Config.Binary has changed. As in Lambda, running
// invocations end on the old code, and every later one gets the new.
func (s *Service) Update() {
	s.mu.Lock()
	warm := s.warm
	s.warm = nil
	s.revision++
	s.mu.Unlock()
	for _, box := range warm {
		box.close()
	}
}
