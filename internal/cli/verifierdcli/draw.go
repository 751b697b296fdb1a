package verifierdcli

import (
	"fmt"
	"strconv"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// linksInView is how many links are drawn at each end of a long chain, and on each side of a failure.
const linksInView = 3

// drawReport draws the main chain, and before it the auxiliary chain that failed, if one did.
// It then lists the policies that the chain failed.
func (p printer) drawReport(report api.Report, auxiliaryChains []receipt.Chain) error {
	failed := -1
	if !report.Valid && report.Position != nil {
		failed = *report.Position
	}
	if index := report.Auxiliary; index != nil {
		if *index >= 0 && *index < len(auxiliaryChains) {
			claims := new(verify.Result).Report(&receipt.Bundle{Chain: auxiliaryChains[*index]}).Chain
			if err := p.drawChain(fmt.Sprintf("auxiliary chain %d", *index), claims, failed, report.Reason); err != nil {
				return err
			}
		}
		return p.drawChain("main chain, not checked", report.Chain, -1, "")
	}
	chainTitle, joinedTitle := "chain", "joined deployers"
	if !report.Valid {
		chainTitle += ", as claimed"
		joinedTitle += ", as claimed"
	}
	if err := p.drawChain(chainTitle, report.Chain, failed, report.Reason); err != nil {
		return err
	}
	if len(report.JoinedDeployers) > 0 {
		if err := p.table(nameRows(joinedTitle+":", report.JoinedDeployers)...); err != nil {
			return err
		}
	}
	return p.lines(failureLines(report.PolicyFailures)...)
}

// drawChain draws links from the root down, and marks the one at position failed, which is
// -1 if none failed.
func (p printer) drawChain(title string, links []api.Link, failed int, reason api.Reason) error {
	inView := func(position int) bool {
		return position < linksInView || position >= len(links)-linksInView || failed >= 0 && max(position-failed, failed-position) <= linksInView
	}
	var rows [][]string
	for position := 0; position < len(links); position++ {
		hidden := 0
		for !inView(position + hidden) {
			hidden++
		}
		if hidden > 1 {
			rows = append(rows, []string{"", "┆", "", fmt.Sprintf("(%d more)", hidden)})
			position += hidden
		}
		link := links[position]
		mark, branch, note := "", "├─", string(link.Consent)
		if position == len(links)-1 {
			branch = "└─"
		}
		if position == failed {
			mark, note = "✗", "◀ "+string(reason)
		}
		key := "key ?"
		if link.KeyID != (receipt.KeyID{}) {
			key = "key " + link.KeyID.String()
		}
		agent := agentCell(link.Deployer, link.SystemID)
		rows = append(rows, []string{mark, branch, strconv.Itoa(position), agent, key, string(link.Design), note})
	}
	if err := p.linef("%s:", title); err != nil {
		return err
	}
	return p.table(rows...)
}
