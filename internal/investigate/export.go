package investigate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// brokenOff ends an export that failed. Its open quote makes it neither CSV
// nor JSON, in case a proxy hides that the response was aborted.
const brokenOff = `"the export broke off here, and is not complete`

const csvHeader = "id,decided_at,consumer,accepted,reason,position,auxiliary,detail,receipts,root_deployer,deployer,system_id,key_id,receipt_id\n"

// Export writes every verdict that matches VerdictFilters, newest first. It
// holds one page at a time, and no connection while it writes. An error with
// the request itself comes before the first write.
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

func encodeNDJSON(buf *bytes.Buffer, rows []listed) error {
	for _, row := range rows {
		buf.Write(row.body)
		buf.WriteByte('\n')
	}
	return nil
}

func encodeCSV(buf *bytes.Buffer, rows []listed) error {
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

// confirm keeps a long export from outliving its token.
func (inv *Investigator) confirm(ctx context.Context, caller *auth.Principal) error {
	snapshot, err := inv.freshRegistry(ctx)
	if err == nil && snapshot.Token(caller.TokenID, inv.Now()) == nil {
		return errkind.Unauthenticated.Errorf("the token was deleted or expired during the export")
	}
	return err
}

func csvRow(v *api.Verdict) []string {
	var root, leaf api.Link
	if len(v.Chain) > 0 {
		root, leaf = v.Chain[0], v.Chain[len(v.Chain)-1]
	}
	return []string{
		v.ID.String(), v.DecidedAt.Format("2006-01-02T15:04:05.000000Z07:00"), asText(v.Consumer), strconv.FormatBool(v.Accepted),
		string(v.Reason), optionalNumber(v.Position), optionalNumber(v.Auxiliary), asText(v.Detail), strconv.Itoa(len(v.Chain)),
		asText(root.Deployer), asText(leaf.Deployer), asText(leaf.SystemID), optionalID(leaf.KeyID), optionalID(leaf.ReceiptID),
	}
}

func optionalNumber(number *int) string {
	if number == nil {
		return ""
	}
	return strconv.Itoa(*number)
}

// optionalID leaves out an id that a malformed receipt lacks.
func optionalID[ID interface {
	receipt.Hash | receipt.KeyID
	String() string
}](id ID) string {
	if id == *new(ID) {
		return ""
	}
	return id.String()
}

// asText keeps a spreadsheet from running a cell. Some skip leading space, or take full-width signs.
func asText(cell string) string {
	if strings.IndexAny(cell, "\t\r\n") == 0 || strings.IndexAny(strings.TrimLeftFunc(cell, unicode.IsSpace), "=+-@＝＋－＠") == 0 {
		return "'" + cell
	}
	return cell
}
