package investigate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"net/url"
	"regexp"
	"strconv"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// brokenOff is written at the end of an export that failed part way. Its unclosed quote makes
// the file invalid as both CSV and JSON, in case a proxy hides that the response was aborted.
const brokenOff = `"the export broke off here, and is not complete`

// ByteOrderMark starts a CSV export. Without it, Excel reads the file in a legacy code page.
const ByteOrderMark = "\uFEFF"

const csvHeader = ByteOrderMark + "id,decided_at,consumer,accepted,reason,position,auxiliary,detail,receipts,root_deployer,deployer,system_id,key_id,receipt_id,failed_deployer,failed_deployer_claimed\n"

// Export writes every verdict that matches the filters to w, newest first. It keeps one page
// in memory, and holds no database connection while it writes. An invalid request fails before
// anything is written. After any later error, the caller must abort the response.
func (inv *Investigator) Export(ctx context.Context, caller *auth.Principal, filters url.Values, format api.Format, w io.Writer) error {
	var buf bytes.Buffer
	encode := encodeNDJSON
	if format == api.FormatCSV {
		encode = encodeCSV
		buf.WriteString(csvHeader)
	} else if format != api.FormatNDJSON {
		return badFilter("format must be %s or %s for an export", api.FormatCSV, api.FormatNDJSON)
	}
	for paging := (registry.Paging{Limit: api.MaxPageSize}); ; buf.Reset() {
		page, err := inv.list(ctx, &verdictListing, caller, filters, paging)
		if err == nil {
			err = cmp.Or(inv.confirm(ctx, caller), encode(&buf, page.Items))
		}
		if err != nil {
			if paging.Cursor != "" {
				_, _ = io.WriteString(w, brokenOff)
			}
			return err
		}
		if _, err := w.Write(buf.Bytes()); err != nil || page.NextCursor == nil {
			return err
		}
		paging.Cursor = *page.NextCursor
	}
}

func encodeNDJSON(buf *bytes.Buffer, rows []ledger.Row) error {
	for _, row := range rows {
		buf.Write(row.Body)
		buf.WriteByte('\n')
	}
	return nil
}

func encodeCSV(buf *bytes.Buffer, rows []ledger.Row) error {
	records := make([][]string, len(rows))
	for i := range rows {
		verdict, err := decodeVerdict(&rows[i])
		if err != nil {
			return err
		}
		records[i] = csvRow(&verdict)
	}
	return csv.NewWriter(buf).WriteAll(records)
}

// confirm checks that the caller's token is still valid, so that a long export or backtest does not
// outlive it.
func (inv *Investigator) confirm(ctx context.Context, caller *auth.Principal) error {
	snapshot, err := inv.freshRegistry(ctx)
	if err != nil {
		return err
	}
	if !snapshot.Authorizes(caller, inv.Now()) {
		return errkind.Unauthenticated.Errorf("the token was deleted or expired during the request")
	}
	return nil
}

func csvRow(v *api.Verdict) []string {
	var root, leaf api.Link
	if len(v.Chain) > 0 {
		root, leaf = v.Chain[0], v.Chain[len(v.Chain)-1]
	}
	var claimed string
	if v.FailedDeployer != "" {
		claimed = strconv.FormatBool(v.FailedDeployerClaimed)
	}
	return []string{
		v.ID.String(), v.DecidedAt.Format("2006-01-02T15:04:05.000000Z07:00"), asText(v.Consumer), strconv.FormatBool(v.Accepted),
		string(v.Reason), optionalNumber(v.Position), optionalNumber(v.Auxiliary), asText(v.Detail), strconv.Itoa(len(v.Chain)),
		asText(root.Deployer), asText(leaf.Deployer), asText(leaf.SystemID), optionalID(leaf.KeyID), optionalID(leaf.ReceiptID),
		asText(v.FailedDeployer), claimed,
	}
}

func optionalNumber(number *int) string {
	if number == nil {
		return ""
	}
	return strconv.Itoa(*number)
}

// optionalID returns an empty cell for a zero id, which is what a malformed receipt has.
func optionalID[ID interface {
	receipt.Hash | receipt.KeyID
	String() string
}](id ID) string {
	if id == *new(ID) {
		return ""
	}
	return id.String()
}

// formulaStart matches where a spreadsheet could see a formula begin. One that splits on
// semicolons or tabs ignores the quotes around a cell, so each of those and each line end can
// start a new cell. Some spreadsheets skip spaces and quotes, or accept full-width signs.
var formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([\p{Z}\v\f\x{85}"]*[-=+@＝＋－＠])`)

// asText puts an apostrophe before anything in a cell that a spreadsheet could run as a formula.
func asText(cell string) string { return formulaStart.ReplaceAllString(cell, "${1}'${2}") }
