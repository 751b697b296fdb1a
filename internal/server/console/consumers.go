package console

import (
	"net/url"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
)

type consumersPage struct {
	api.Page[api.Consumer]
	Coverages []api.Coverage
}

func listConsumers(v *visit) error {
	filter := registry.ConsumerFilter{Text: v.Query.Get("q"), Coverage: api.Coverage(v.Query.Get("coverage"))}
	consumers, err := v.admitted.Snapshot.Consumers(v.Caller.Role, filter, v.paging())
	return v.renderList("consumers", "Consumers", consumersPage{consumers, api.Coverages()}, err)
}

type consumerPage struct {
	api.Consumer
	Recalls api.Page[api.RecallSummary]
	// NoRecalls says why the recalls could not be listed.
	NoRecalls *api.Problem
	Now       time.Time
}

// RecalledLink returns the address of the search that lists a recall's verdicts.
func (p *consumerPage) RecalledLink(recall api.RecallSummary) string {
	period := url.Values{}
	for name, bound := range map[string]*time.Time{filters.Since: recall.LeakedAt, filters.Until: recall.Until} {
		if bound != nil {
			period.Set(name, bound.UTC().Format(time.RFC3339Nano))
		}
	}
	return linkWith("/search", period, "consumer", p.Name, "key_id", recall.KeyID.String(), filters.Accepted, "true")
}

func showConsumer(v *visit) error {
	consumer, err := v.admitted.Snapshot.NeedConsumer(v.Caller.Role, v.Query.Get("name"))
	if err != nil {
		return err
	}
	page := &consumerPage{Consumer: consumer, Now: v.now()}
	page.Recalls, err = v.api.Investigator.RecallsOf(v.r.Context(), v.Caller, v.admitted.Snapshot, consumer.Name, v.paging())
	if err != nil {
		page.NoRecalls = v.problemFor(err)
	}
	return v.render("consumer", "Consumer "+name(consumer.Name), page)
}
