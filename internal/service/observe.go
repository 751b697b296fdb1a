package service

// observe passes a verification that has been answered with a verdict, or with a rejection that
// was over budget, to Config.Observe.
func (s *Service) observe(d *decision) {
	if s.Observe == nil {
		return
	}
	if d.final != nil {
		s.Observe(d.request.Consumer, d.request.Bundle, &d.final.result)
		return
	}
	rejection := d.judged.result
	if rejection.Valid { // so the replay check rejected it
		rejection = d.outcome.Rejection
		rejection.Reason = d.unstored
	}
	s.Observe(d.request.Consumer, d.request.Bundle, &rejection)
}
