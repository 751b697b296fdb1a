package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
)

const order = "Buy 100 chairs"

// A story is the example's steps, as acme's user and as someone on the network.
type story struct {
	*world
	buyer *a2aclient.Client
}

// A payment is what the payments service recorded.
type payment struct {
	Payee   string    `json:"payee"`
	Euros   int       `json:"euros"`
	Verdict uuid.UUID `json:"verdict"`
}

// tellStory returns the address of the console's page for the first payment.
func tellStory(ctx context.Context, w *world) (page string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	card, err := agentcard.DefaultResolver.Resolve(ctx, w.url(acmeInbound))
	if err != nil {
		return "", fmt.Errorf("read the buyer's card: %w", err)
	}
	s := &story{world: w}
	s.buyer, err = a2aclient.NewFromCard(ctx, card)
	if err != nil {
		return "", fmt.Errorf("connect to the buyer: %w", err)
	}

	fmt.Print("\nacme's buyer delegates to globex's supplier, which calls a tool and streams a quote.\nThe buyer then pays, through the guard:\n\n")
	page, err = s.buy(ctx)
	if err != nil {
		return "", err
	}
	if err := s.tamper(ctx); err != nil {
		return "", err
	}
	if err := s.suspendGlobex(ctx); err != nil {
		return "", err
	}

	fmt.Print("\nacme resumes globex, which replaces its agent with one written on a2a-go:\n\n")
	if err := s.startSupplier(ctx, s.command("gosupplier")); err != nil {
		return "", err
	}
	_, err = s.buy(ctx)
	return page, err
}

// suspendGlobex has acme distrust globex for the length of one order.
func (s *story) suspendGlobex(ctx context.Context) error {
	fmt.Print("\nacme suspects a leaked key, and suspends globex:\n\n")
	if err := s.acme.setSuspended(ctx, s.globex, true); err != nil {
		return err
	}
	if err := s.expectRefusal(ctx, attack{name: "globex's next quote", try: s.ordering(order), reason: "deployer_suspended"}); err != nil {
		return err
	}
	return s.acme.setSuspended(ctx, s.globex, false)
}

// buy places an order, which must be paid exactly once. It prints the payment's trace, and
// returns the address of its page in the console.
func (s *story) buy(ctx context.Context) (page string, err error) {
	before, err := s.payments(ctx)
	if err != nil {
		return "", err
	}
	answer, err := s.ordering(order)(ctx)
	if err != nil {
		return "", err
	}
	after, err := s.payments(ctx)
	if err != nil {
		return "", err
	}
	paid := after[len(before):]
	if answer != "Paid 4500 EUR to globex." || len(paid) != 1 || paid[0].Payee != "globex" || paid[0].Euros != 4500 {
		return "", fmt.Errorf("the buyer answered %q, and the payments were %v", answer, paid)
	}
	fmt.Printf("  ACCEPTED  %s: %s\n\n", order, answer)
	return s.showTrace(ctx, paid[0].Verdict)
}

// ordering returns an action that sends the buyer a message, and returns the text of its
// answer or of its failure.
func (s *story) ordering(text string) action {
	return func(ctx context.Context) (string, error) {
		result, err := s.buyer.SendMessage(ctx, &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))})
		if err != nil {
			return "", fmt.Errorf("send the buyer an order: %w", err)
		}
		task, _ := result.(*a2a.Task)
		switch {
		case task != nil && task.Status.Message != nil:
			return task.Status.Message.Parts[0].Text(), nil
		case task != nil && len(task.Artifacts) > 0:
			return task.Artifacts[0].Parts[0].Text(), nil
		}
		return "", fmt.Errorf("the buyer answered %+v", result)
	}
}

func (s *story) payments(ctx context.Context) ([]payment, error) {
	return list[payment](ctx, s.url(paymentsServer)+"/payments")
}

func (s *story) toolsRun(ctx context.Context) ([]string, error) {
	return list[string](ctx, s.url(catalogueServer)+"/tools-run")
}

func list[T any](ctx context.Context, url string) (items []T, err error) {
	body, err := fetch(ctx, http.DefaultClient, http.MethodGet, url, "", nil)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(body), &items); err != nil {
		return nil, fmt.Errorf("read %s: %w", url, err)
	}
	return items, nil
}

// fetch returns the body of the response, whatever its status.
func fetch(ctx context.Context, client *http.Client, method, url, body string, header http.Header) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	if header != nil {
		request.Header = header
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", url, err)
	}
	return string(answer), nil
}
