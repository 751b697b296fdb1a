package console

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
	"github.com/verifierd/verifierd/internal/verify/policy"
)

// backtestTimeLimit ends a backtest before a proxy gives up on its page, which cannot show progress.
const backtestTimeLimit = 20 * time.Second

var errBacktestTooLong = errors.New("the backtest takes too long for a page")

type editorPage struct {
	// Stored is nil for a new policy, and for one that has been deleted meanwhile.
	Stored *storedPolicy
	// Fields holds the form's values.
	Fields url.Values
	// Outdated means that the policy has changed since the form was first shown.
	Outdated bool
	// Revision is the current one. Sending it back replaces what the page shows as Stored.
	Revision uuid.UUID
	Backtest *api.Backtest
}

func showPolicyEditor(v *visit) error { return v.renderEditor(nil) }

func (v *visit) renderEditor(backtest *api.Backtest) (err error) {
	page := editorPage{Fields: v.Form, Backtest: backtest}
	title := "New policy"
	if v.Query.Has("name") {
		title = "Edit policy " + name(v.Query.Get("name"))
		page.Stored, err = v.storedPolicy()
		if err == nil {
			page.Revision = page.Stored.Revision.ID
		} else if v.Form == nil || !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	if v.Form == nil {
		text, err := v.startingText(page.Stored)
		if err != nil {
			return err
		}
		page.Fields = url.Values{"policy": {text}, "revision": {page.Revision.String()}, "since": {"7d"}}
	}
	page.Outdated = page.Fields.Get("revision") != page.Revision.String()
	return v.render("policy-editor", title, page)
}

// startingText returns what the editor opens with. A new policy starts in monitor mode.
func (v *visit) startingText(stored *storedPolicy) (string, error) {
	if stored != nil {
		return stored.Text, nil
	}
	example := api.Policy{Name: "my-policy", AllConsumers: true, Mode: api.PolicyMonitor, Expect: &api.Expect{AllowedDeployers: []string{"acme"}}}
	if consumer := v.Query.Get("consumer"); consumer != "" {
		example.AllConsumers = false
		example.Consumers = []string{consumer}
		if api.CheckPolicyName(consumer) == nil {
			example.Name = consumer
		}
	}
	return yamlfile.Format(example)
}

// typedPolicy returns the valid policy in the editor. Its errors are problems, which are shown as
// they are, because here the user types the API's own words.
func (v *visit) typedPolicy() (*api.Policy, error) {
	if v.field("policy") == "" {
		return nil, badRequest("the policy is empty")
	}
	definition, err := yamlfile.Parse[api.Policy]([]byte(v.Form.Get("policy")))
	if err == nil {
		_, err = policy.Compile(definition)
	}
	if err != nil {
		return nil, api.Problemf(http.StatusBadRequest, "the policy is not valid: %v", err)
	}
	return &definition, nil
}

func savePolicy(v *visit) (outcome, error) {
	definition, err := v.typedPolicy()
	if err != nil {
		return outcome{}, err
	}
	name := definition.Name
	if v.Query.Has("name") {
		name = v.Query.Get("name")
		if stored, err := v.admitted.Snapshot.NeedPolicy(name); err == nil && stored.Equal(definition) {
			return outcome{}, nothingChanged("the policy is like that already")
		}
	}
	if err := v.confirmConsumers(definition); err != nil {
		return outcome{}, err
	}
	return policySaved(definition), v.revisePolicy(name, definition)
}

// confirmConsumers asks about names that nobody verifies under. A policy may come before its
// consumer's first token, but a mistyped name leaves the real consumer without the policy.
func (v *visit) confirmConsumers(definition *api.Policy) error {
	q := question{Title: "Are these consumers' names right?", Button: "Save anyway"}
	for _, consumer := range v.admitted.Snapshot.NamesThatCannotVerify(definition.Consumers) {
		q.Warnings = append(q.Warnings, "No token or binding can verify as “"+name(consumer)+"”.")
	}
	if q.Warnings == nil {
		return nil
	}
	return v.confirm(q)
}

// backtestPolicy shows the editor again whatever happens, with the result or the cause of its failure.
func backtestPolicy(v *visit) error {
	report, err := v.runBacktest()
	if errors.Is(err, auth.ErrUnauthenticated) {
		return err
	}
	if err != nil {
		v.Problem = v.problemFor(err)
		return v.renderEditor(nil)
	}
	return v.renderEditor(&report)
}

// runBacktest returns an incomplete report if it reaches backtestTimeLimit.
func (v *visit) runBacktest() (soFar api.Backtest, err error) {
	draft, err := v.typedPolicy()
	if err != nil {
		return soFar, err
	}
	since, err := filters.ParseTime(v.field("since"), v.now())
	if err != nil {
		return soFar, badRequest("“Backtest since”: %v", err)
	}
	started := time.Now()
	report, err := v.api.Investigator.Backtest(v.r.Context(), v.Caller, &api.BacktestRequest{Policy: *draft, Since: since}, func(progress api.Backtest) error {
		soFar = progress
		if time.Since(started) > backtestTimeLimit {
			return errBacktestTooLong
		}
		return nil
	})
	if errors.Is(err, errBacktestTooLong) {
		return soFar, nil
	}
	return report, err
}
