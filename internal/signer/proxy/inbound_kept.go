package proxy

import "time"

// keptExchanges decides which ended exchanges to forget. When memory is short, the account that
// holds the most loses its oldest, so that one busy caller cannot push out the others' answers.
// It is not safe for concurrent use.
type keptExchanges struct {
	keepTime time.Duration
	maxBytes int64

	// accounts are few: one for each of inbound.callers, or for each pinned deployer.
	accounts map[string]*keptAccount
	bytes    int64
}

type keptAccount struct {
	ended []endedExchange // oldest first, and never empty
	bytes int64
}

type endedExchange struct {
	exchange *exchange
	at       time.Time
	bytes    int64
}

func (k *keptExchanges) add(e *exchange, bytes int64) {
	name := e.caller.account()
	if k.accounts[name] == nil {
		k.accounts[name] = new(keptAccount)
	}
	account := k.accounts[name]
	account.ended = append(account.ended, endedExchange{exchange: e, at: time.Now(), bytes: bytes})
	account.bytes += bytes
	k.bytes += bytes
}

// takeExcess removes and returns the next exchange to forget, or nil if all are within the limits.
func (k *keptExchanges) takeExcess() *exchange {
	var largest string
	var mostBytes int64
	now := time.Now()
	for name, account := range k.accounts {
		if now.Sub(account.ended[0].at) >= k.keepTime {
			return k.takeOldest(name)
		}
		if account.bytes > mostBytes {
			largest = name
			mostBytes = account.bytes
		}
	}
	if k.bytes <= k.maxBytes {
		return nil
	}
	return k.takeOldest(largest)
}

func (k *keptExchanges) takeOldest(name string) *exchange {
	account := k.accounts[name]
	oldest := account.ended[0]
	account.ended[0] = endedExchange{} // The array would otherwise keep the answer in memory.
	account.ended = account.ended[1:]
	account.bytes -= oldest.bytes
	k.bytes -= oldest.bytes
	if len(account.ended) == 0 {
		delete(k.accounts, name)
	}
	return oldest.exchange
}
