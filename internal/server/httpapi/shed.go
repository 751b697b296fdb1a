package httpapi

import (
	"io"
	"net/http"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/admission"
)

// maxSkippedBody is the most of an unread body that net/http discards in order to
// keep a connection open.
const maxSkippedBody = 256 << 10

// lingerTime limits how long the body of a shed request is read and discarded.
const lingerTime = 5 * time.Second

// shed answers a request that admission control refused.
//
// net/http discards a small unread body and keeps the connection. With a large one it
// would close the connection, and a client that reads only after it has finished sending
// would see a reset instead of the answer. So shed discards a large body itself.
func (a *API) shed(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength >= 0 && r.ContentLength < maxSkippedBody {
		a.fail(w, r, admission.ErrShed)
		return
	}
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	a.fail(w, r, admission.ErrShed)
	if controller.Flush() == nil && controller.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, api.MaxBatchBytes)
	}
}
