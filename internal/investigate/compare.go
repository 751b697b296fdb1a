package investigate

import (
	"context"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// Compare aligns the traces of two runs, and reports the steps that differ. It is for responders
// and admins. A run is named by the id of a receipt, of a verdict, which may be a rejection, or of
// a request, which stands for its newest verdict. An id that names nothing is errkind.NotFound.
//
// Salted hashes differ even for equal bytes. Such steps are compared through the outputs that
// the caller supplies, or through retained content that the caller may read. If there is
// neither, the result says that it cannot tell.
func (inv *Investigator) Compare(ctx context.Context, caller *auth.Principal, leftID, rightID string, supplied []api.SaltedOutput) (api.Comparison, error) {
	if err := auth.Responders.Authorize(caller); err != nil {
		return api.Comparison{}, err
	}
	if len(supplied) > 2*api.MaxTraceSteps {
		return api.Comparison{}, errkind.Invalid.Errorf("salted_outputs may have at most %d entries", 2*api.MaxTraceSteps)
	}
	var leftTrace, rightTrace *trace
	var comparison api.Comparison
	digests := plainDigests{}
	err := inv.withReader(ctx, caller, func(rd *reader) error {
		left, leftRun, err := rd.run(caller, leftID)
		if err != nil {
			return err
		}
		right, rightRun, err := rd.run(caller, rightID)
		if err != nil {
			return err
		}
		salted := slices.DeleteFunc(slices.Concat(left.steps, right.steps), func(step *api.TraceStep) bool { return !step.OutputSalted })
		if err := digests.addSupplied(salted, supplied); err != nil {
			return err
		}
		// A responder may not read content. Comparing against it would let them test guesses.
		if auth.Admins.Allows(caller) {
			if err := digests.addRetained(rd, caller, salted); err != nil {
				return err
			}
		}
		// Only now, so that an attempt that has to wait for memory keeps none.
		leftTrace, rightTrace = left, right
		comparison = api.Comparison{Left: leftRun, Right: rightRun, Complete: left.complete && right.complete, Valid: left.valid && right.valid}
		return nil
	})
	if err != nil {
		return api.Comparison{}, err
	}
	for _, pair := range align(leftTrace.steps, rightTrace.steps) {
		compareSteps(&pair, digests)
		if len(pair.Differs)+len(pair.CannotTell) == 0 {
			comparison.Same++
		} else {
			comparison.Steps = append(comparison.Steps, pair)
		}
	}
	return comparison, nil
}

// plainDigests maps a salted hash to the SHA-256 of the bytes that it stands for.
// A wrong entry cannot be added, because the key is computed from the value.
type plainDigests map[receipt.Hash]receipt.Hash

func (d plainDigests) add(salt receipt.Salt, digest receipt.Hash) { d[salt.Hash(digest)] = digest }

// of returns the SHA-256 of a step's bytes, if it is known.
func (d plainDigests) of(step *api.TraceStep) (digest receipt.Hash, known bool) {
	if !step.OutputSalted {
		return step.OutputHash, true
	}
	digest, known = d[step.OutputHash]
	return digest, known
}

// addSupplied adds the outputs that the caller supplied. It refuses one that matches no step,
// so that a wrong salt is not silently ignored.
func (d plainDigests) addSupplied(salted []*api.TraceStep, supplied []api.SaltedOutput) error {
	signed := map[receipt.Hash]bool{}
	for _, step := range salted {
		signed[step.OutputHash] = true
	}
	for i, output := range supplied {
		if !signed[output.OutputSalt.Hash(output.OutputSHA256)] {
			return errkind.Unprocessable.Errorf("salted_outputs[%d] matches no salted step of either trace: check its bytes and its salt", i)
		}
		d.add(output.OutputSalt, output.OutputSHA256)
	}
	return nil
}

// addRetained adds the digests of retained content. It reads at most as much as Replay does,
// and the remaining steps stay unknown.
func (d plainDigests) addRetained(rd *reader, caller *auth.Principal, salted []*api.TraceStep) error {
	var ids []receipt.Hash
	listed := map[receipt.Hash]bool{}
	for _, step := range salted {
		if _, known := d.of(step); !known && !listed[step.ReceiptID] {
			listed[step.ReceiptID] = true
			ids = append(ids, step.ReceiptID)
		}
	}
	contents, _, err := rd.contentsThatFit(caller, ids)
	if err != nil {
		return err
	}
	for _, content := range contents {
		if content.Salt != nil {
			d.add(*content.Salt, receipt.Sum(content.Bytes))
		}
	}
	return nil
}
