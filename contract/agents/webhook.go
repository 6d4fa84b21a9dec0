package agents

// Webhook is an address that is told of its owner's sessions.
type Webhook struct {
	ID         string      `json:"id"`
	Object     string      `json:"object"`
	CreatedAt  int64       `json:"created_at"`
	UpdatedAt  int64       `json:"updated_at"`
	Name       *string     `json:"name"`
	URL        string      `json:"url"`
	EventTypes []EventType `json:"event_types"`
	// SigningSecret is shown only when it is made.
	SigningSecret string `json:"signing_secret,omitzero"`
	// SigningSecretHint is always null.
	SigningSecretHint *string `json:"signing_secret_hint"`
	Label             Label   `json:"x_agent_sandbox"`
}

// WebhookParams describe a webhook, or changes to one.
type WebhookParams struct {
	Name       *string     `json:"name,omitzero"`
	URL        *string     `json:"url,omitzero"`
	EventTypes []EventType `json:"event_types,omitzero"`
}

// WebhookTestParams choose the event that a test sends.
type WebhookTestParams struct {
	EventType EventType `json:"event_type"`
}

// WebhookTest says how the receiver answered a test.
type WebhookTest struct {
	Object    string    `json:"object"`
	WebhookID string    `json:"webhook_endpoint_id"`
	EventType EventType `json:"event_type"`
	// Success is true whenever the receiver answered, whatever the status.
	Success    bool  `json:"success"`
	StatusCode int   `json:"status_code"`
	Label      Label `json:"x_agent_sandbox"`
}

// WebhookEvent is the body of a delivery, which is signed as Standard Webhooks says.
type WebhookEvent struct {
	// ID is the same in every attempt.
	ID        string    `json:"id"`
	Object    string    `json:"object"`
	CreatedAt int64     `json:"created_at"`
	Type      EventType `json:"type"`
	Data      struct {
		// ID is the session's.
		ID              string `json:"id"`
		EnvironmentType string `json:"environment_type"`
		EnvironmentID   string `json:"environment_id"`
	} `json:"data"`
}
