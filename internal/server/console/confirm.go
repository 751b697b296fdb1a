package console

import (
	"maps"
	"net/url"

	"github.com/verifierd/verifierd/internal/errkind"
)

// The names of the two buttons that answer a question.
const (
	confirmedField = "confirmed"
	cancelField    = "cancel"
)

// A question asks the user to confirm a form before it is acted on.
type question struct {
	Title    string
	Warnings []string
	// Button is the text of the button that confirms.
	Button string
	// Alternatives are buttons that send the form again with one value changed.
	Alternatives []alternative
}

type alternative struct{ Button, Field, Value string }

func (q *question) Error() string { return q.Title }

// Unwrap makes a question a refusal, because nothing has been changed when it is asked.
func (q *question) Unwrap() error { return errkind.Conflict.Errorf("%s", q.Title) }

// confirm returns nil if the user has confirmed the form. Otherwise it returns the question, as
// an error for the handler to return. The question's page holds all the form's values.
func (v *visit) confirm(q question) error {
	if v.Form.Has(confirmedField) {
		return nil
	}
	return &q
}

func (v *visit) ask(q *question) error {
	values := maps.Clone(v.Form)
	values.Del(formIDField)
	values.Del(backField)
	return v.render("confirm", q.Title, struct {
		Question *question
		Values   url.Values
	}{q, values})
}
