package service

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/translog"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// A decision is the state of one verification or deposit, from its arrival until it is
// committed.
type decision struct {
	id             uuid.UUID
	request        verify.Request
	idempotencyKey string
	retain         bool
	ancestors      *ancestors // nil if the whole bundle was sent

	// Service.judge sets these fields.
	snapshot *registry.Snapshot
	facts    receipt.Hash
	spend    *verify.Spend // nil if the stateless checks failed
	judged   *record       // what to store, unless the replay check changes the result
	refusal  error         // set, in place of judged, if the checks cost too much to finish

	// Service.conclude sets these fields, once for each attempt to commit.
	outcome   verify.Outcome
	final     *record // nil if the idempotency key was used before, or if refusal, unsettled or unstored is set
	unsettled bool    // whether the replay state may have lost the ancestors

	// Service.chargeRejection sets these fields.
	charged  bool       // so that a transaction that is tried again does not charge twice
	unstored api.Reason // the reason for a rejection that was over the consumer's budget
}

// A record is a result, encoded for storing and for answering. Most records are made before
// the commit, so that the encoding runs in parallel and holds no locks.
type record struct {
	result   verify.Result
	answer   []byte // what the caller is sent
	verdict  *ledger.Verdict
	leaf     translog.Leaf
	deposit  *ledger.Deposit
	document search.Document
}

func (s *Service) newDecision(caller *auth.Principal) *decision {
	d := new(decision)
	d.request.Now, d.id = s.clock.Next()
	d.request.Consumer = caller.Name
	return d
}

// fill sets the decision's request. sub must have its whole bundle.
func (d *decision) fill(sub *submission.Submission, named *ancestors) {
	d.ancestors = named
	if named != nil {
		d.request.BundleMemo = named.memo
	}
	d.request.Purpose = sub.Purpose
	d.request.Bundle = sub.Bundle
	d.request.Outputs = sub.Outputs
	d.request.Expect = sub.Expect
	d.idempotencyKey = sub.IdempotencyKey
	d.retain = sub.Retain
}

// judge runs the stateless checks and encodes their result. It may be called again with a
// newer snapshot.
func (s *Service) judge(d *decision, snapshot *registry.Snapshot) (err error) {
	result := s.Verifier.Judge(&d.request, snapshot)
	d.snapshot = snapshot
	d.facts = verify.FactsFor(&d.request, snapshot).Digest()
	d.spend = nil
	d.judged = nil
	// A refusal goes to the commit like any result, which checks that the registry was current.
	d.refusal = result.Refusal
	if d.refusal != nil {
		return nil
	}
	if result.Valid {
		d.spend = s.Verifier.SpendAfter(d.ancestors.settled(), &d.request, d.id, d.idempotencyKey)
		if d.retain {
			d.spend.NoteRetained()
		}
	}
	d.judged, err = s.encode(d, &d.request, result, uuid.Nil)
	return err
}

// holdsIn reports whether judging against snapshot would give the same result. It compares
// only the keys, deployer settings and policies that the request depends on, so unrelated
// changes delay nobody.
func (d *decision) holdsIn(snapshot *registry.Snapshot) bool {
	if d.snapshot.Epoch == snapshot.Epoch {
		return true
	}
	// The verdict records its registry version. After a rollback, the same version number can
	// stand for different contents, so the two snapshots must share a history.
	return snapshot.SameHistory(d.snapshot) && d.facts == verify.FactsFor(&d.request, snapshot).Digest()
}

// conclude runs the replay check, and sets the record to store and to answer with. intact comes from
// findNamedVerdicts.
func (s *Service) conclude(d *decision, state *verify.State, intact map[uuid.UUID]bool) (err error) {
	d.outcome = verify.Outcome{}
	d.final = d.judged
	d.unsettled = d.ancestors != nil && !d.ancestors.areSettled(intact, state, s.Limits)
	if d.unsettled {
		d.final = nil
		return nil
	}
	if d.spend == nil {
		return nil
	}
	d.outcome = d.spend.Decide(state)
	switch d.outcome.Kind {
	case verify.Accepted:
	case verify.Retried, verify.KeyReused:
		d.final = nil
	case verify.BelowFloor:
		// The receipt's replay state may have been pruned, so judge it again with the prune floor.
		request := d.request
		request.Floor = state.Floor.UTC()
		d.final, err = s.encode(d, &request, s.Verifier.Judge(&request, d.snapshot), uuid.Nil)
	case verify.Rejected:
		result := d.outcome.Rejection
		result.ThirdPartyKeys = d.judged.result.ThirdPartyKeys
		result.PolicyFailures = d.judged.result.PolicyFailures
		d.final, err = s.encode(d, &d.request, result, d.outcome.FirstVerdict)
	}
	return err
}

// encode builds the record for a result. For a replay, firstVerdict is the verdict that spent
// the leaf.
func (s *Service) encode(d *decision, request *verify.Request, result verify.Result, firstVerdict uuid.UUID) (*record, error) {
	report := result.Report(request.Bundle)
	if request.Purpose == verify.Deposit {
		return encodeDeposit(d, result, &report)
	}
	verdict := api.Verdict{
		ID: d.id, Accepted: report.Valid, Reason: report.Reason, Position: report.Position, Auxiliary: report.Auxiliary,
		Detail: report.Detail, Chain: report.Chain, DecidedAt: request.Now, Consumer: request.Consumer, FirstVerdictID: firstVerdict,
		JoinedDeployers: report.JoinedDeployers, PolicyFailures: report.PolicyFailures,
	}
	if leaf := request.Bundle.Chain.Leaf(); leaf.Err() == nil && leaf.Segment != nil {
		verdict.Segment = &api.Segment{SessionID: leaf.Segment.SessionID, Index: leaf.Segment.Index, Final: leaf.Segment.Final}
	}
	row, err := ledger.Encode(&verdict, ledger.Inputs{
		Expect: request.Expect, Outputs: request.RecordedOutputs(), Floor: request.Floor, ThirdPartyKeys: result.ThirdPartyKeys,
		FactsSHA256: d.facts, RegistryVersion: d.snapshot.Version, RulesVersion: verify.CurrentRules,
		LeewaySeconds: s.Limits.Leeway.Seconds(), MaxLifetimeSeconds: s.Limits.MaxLifetime.Seconds(),
	}, request.Bundle, &result)
	if err != nil {
		return nil, err
	}
	r := &record{
		result: result, answer: row.Answer, verdict: &row, leaf: translog.VerdictLeaf(d.id, row.Answer, row.Inputs),
		document: d.ancestors.terms().OfVerdict(d.id, request.Consumer, request.Bundle, &result),
	}
	if result.Valid && d.ancestors != nil && d.ancestors.hasLinksOf(&verdict) {
		verdict.Chain = verdict.Chain[d.ancestors.count:]
		verdict.OmittedLinks = d.ancestors.count
		r.answer, err = verdict.AppendJSON(nil)
	}
	return r, err
}

func encodeDeposit(d *decision, result verify.Result, report *api.Report) (r *record, err error) {
	r = &record{result: result}
	if !result.Valid {
		r.answer, err = json.Marshal(report)
		return r, err
	}
	var deposited api.Deposited
	for _, link := range d.request.Bundle.Chain {
		deposited.ReceiptIDs = append(deposited.ReceiptIDs, link.ID)
	}
	r.deposit, err = ledger.EncodeDeposit(d.id, d.request.Consumer, d.request.Bundle)
	if err != nil {
		return nil, err
	}
	r.document = search.OfDeposit(d.id, d.request.Consumer, d.request.Bundle, &result)
	r.answer, err = json.Marshal(&deposited)
	return r, err
}

// contents returns the outputs to retain: all outputs of an accepted request that set retain,
// or those that a retry added to its first attempt.
func (d *decision) contents() (contents []ledger.Content) {
	outputs := d.outcome.NewlyRetained
	if d.retain && d.outcome.Kind == verify.Accepted {
		outputs = d.request.Outputs
	}
	for _, output := range outputs {
		r := d.request.Bundle.Chain[output.Position]
		content := ledger.Content{ReceiptID: r.ID, Owner: d.request.Consumer, Bytes: output.Content}
		if r.OutputSalted {
			content.Salt = output.Salt
		}
		contents = append(contents, content)
	}
	return contents
}

// earlierAccept returns the stored accept that a retry repeats. Replay state has no MAC, so the
// verdict that it names must itself show that this consumer accepted this leaf.
func (s *Service) earlierAccept(ctx context.Context, caller *auth.Principal, d *decision) (Answer, error) {
	row, err := s.readVerdict(ctx, caller, d.outcome.FirstVerdict)
	if err != nil {
		return Answer{}, err
	}
	if err := row.CheckReceipts(); err != nil {
		return Answer{}, err
	}
	first, err := row.Decode()
	if err != nil {
		return Answer{}, err
	}
	leaf := d.request.Bundle.Chain.Leaf().ID
	// A retry may bring the same co-signed draft, sealed under another of the child's keys.
	sameLeaf := first.Accepted && verify.SameLeaf(first.Bundle.Chain, d.request.Bundle.Chain)
	if !sameLeaf || first.Consumer != caller.Name {
		s.Log.Error("replay state names a verdict that did not accept its leaf: the database was altered or damaged", "verdict", row.ID, "receipt", leaf)
		return Answer{}, errkind.Damaged.Errorf("the replay state of receipt %s is damaged: it names a verdict that did not accept it", leaf)
	}
	return Answer{Accepted: true, Replayed: true, JSON: row.Answer}, nil
}

// answer returns what to tell the caller. It must be called only after the decision has
// committed.
func (s *Service) answer(ctx context.Context, caller *auth.Principal, d *decision) (Answer, error) {
	if d.refusal != nil {
		return Answer{}, d.refusal
	}
	if d.unsettled {
		return Answer{}, errUnknownAncestors
	}
	switch d.outcome.Kind {
	case verify.KeyReused:
		return Answer{}, errkind.Conflict.Errorf("this consumer already accepted another output under the idempotency key %q: each output needs its own", d.idempotencyKey)
	case verify.Retried:
		return s.earlierAccept(ctx, caller, d)
	}
	if d.unstored != "" {
		s.Telemetry.UnstoredRejection(d.unstored)
		s.observe(d)
		return Answer{}, overBudget(d.unstored)
	}
	if d.final.verdict != nil {
		s.Telemetry.Verdict(d.final.result.Reason)
		s.Telemetry.PolicyFailures(d.final.result.PolicyFailures)
		s.observe(d)
	}
	return Answer{Accepted: d.outcome.Kind == verify.Accepted, JSON: d.final.answer, Reason: d.final.result.Reason}, nil
}
