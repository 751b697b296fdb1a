package webhooks

var Tidy = (*Dispatcher).tidy
