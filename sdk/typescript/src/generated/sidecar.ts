// Code generated from internal/signer/sidecar/openapi.yaml by "make typescript-types". DO NOT EDIT.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /** @description A child's bundle, which must close the turn that the delegation opened. */
        Answer: {
            delegation: components["schemas"]["Delegation"];
            bundle: components["schemas"]["Bundle"];
        };
        Bundle: {
            chain: components["schemas"]["Chain"];
            auxiliary_chains?: components["schemas"]["Chain"][] | null;
        } | null;
        /** @description From root to leaf. */
        Chain: components["schemas"]["Receipt"][];
        Context: {
            request_id?: components["schemas"]["Text"];
            trace_id?: components["schemas"]["Text"];
            tenant_id?: components["schemas"]["Text"];
            actor_id?: components["schemas"]["Text"];
        } | null;
        /** Format: int64 */
        Count: number | null;
        /** @description Pass it on as JSON. It holds the task's salt, so keep it as secret as the task. */
        Delegation: {
            bundle: components["schemas"]["Bundle"];
            draft: components["schemas"]["Payload"];
            signature_hex: components["schemas"]["Signature"];
            public_key_hex: components["schemas"]["Hash"];
            output_salt: components["schemas"]["Hash"];
            seed: string;
        } | null;
        DelegationAnswer: {
            delegation: components["schemas"]["Delegation"];
        };
        /** @description It has `parent` or `parent_receipt_id`, and the task in exactly one of the four output members. */
        DelegationRequest: {
            parent?: components["schemas"]["Bundle"];
            parent_receipt_id?: components["schemas"]["OptionalHash"];
            deployer: components["schemas"]["Name"];
            system_id: components["schemas"]["Name"];
            output?: components["schemas"]["Output"];
            output_base64?: components["schemas"]["OutputBase64"];
            output_json?: components["schemas"]["OutputJSON"];
            output_sha256?: components["schemas"]["OptionalHash"];
            lifetime_seconds?: components["schemas"]["Lifetime"];
            context?: components["schemas"]["Context"];
            terms?: components["schemas"]["Terms"];
        };
        Event: {
            /** @enum {string} */
            type: "input" | "tool_call" | "tool_result" | "output";
            references?: {
                sha256: components["schemas"]["Hash"];
                label?: components["schemas"]["Text"];
            }[] | null;
            call_id?: components["schemas"]["Text"];
            tool?: {
                name: components["schemas"]["Name"];
                version: components["schemas"]["Name"];
                endpoint?: components["schemas"]["Text"];
                scope?: components["schemas"]["Text"];
            } | null;
            /** @description Signed as salted hashes, except for `clear_arguments`. */
            arguments?: {
                [key: string]: unknown;
            } | null;
            clear_arguments?: string[] | null;
            arguments_hash?: components["schemas"]["OptionalHash"];
            policy?: {
                id: components["schemas"]["Name"];
                version: components["schemas"]["Name"];
                /** @enum {string} */
                decision: "allow" | "deny";
                rule?: components["schemas"]["Text"];
                consent?: components["schemas"]["Text"];
            } | null;
            /** Format: int64 */
            status?: number | null;
            latency_ms?: number | null;
            tool_calls?: components["schemas"]["Count"];
        } | null;
        /** @description 32 bytes. */
        Hash: string;
        Lifecycle: {
            /** @description `new`, `reload`, `branch`, `composite` or `fine_tune`. */
            event?: string | null;
            branch_index?: components["schemas"]["Count"];
            reload_count?: components["schemas"]["Count"];
            constituents?: components["schemas"]["Names"];
            base_system_id?: components["schemas"]["Text"];
        } | null;
        /** @description Seconds. */
        Lifetime: number | null;
        /** @description 1 to 256 bytes of UTF-8. */
        Name: string;
        Names: components["schemas"]["Name"][] | null;
        /** @description A SHA-256 or a receipt id. */
        OptionalHash: string | null;
        /** @description Text, whose UTF-8 is signed. */
        Output: string | null;
        /** @description Any bytes, in base64. */
        OutputBase64: string | null;
        /** @description Any JSON value but `null`, whose RFC 8785 form is signed. */
        OutputJSON: unknown;
        /** @description Pass it on as JSON. Decoding it to a typed value and back may change what was signed. */
        Payload: {
            [key: string]: unknown;
        };
        Receipt: {
            payload: components["schemas"]["Payload"];
            signature_hex: components["schemas"]["Signature"];
            key_id: string;
        };
        Segment: {
            session_id?: components["schemas"]["Text"];
            after?: components["schemas"]["Bundle"];
            after_receipt_id?: components["schemas"]["OptionalHash"];
            final?: boolean | null;
        } | null;
        SignAnswer: {
            bundle?: components["schemas"]["Bundle"];
            receipt: components["schemas"]["Receipt"];
            receipt_id: components["schemas"]["Hash"];
            call_id?: components["schemas"]["Name"];
            arguments_salt?: components["schemas"]["Hash"];
            output_salt?: components["schemas"]["Hash"];
        };
        /**
         * @description It has exactly one of the four output members, though a `tool_call` needs none.
         *     With `delegation`, they give the task, and only `system_id`, `context` and `bundle` may go with them.
         */
        SignRequest: {
            system_id?: components["schemas"]["Text"];
            output?: components["schemas"]["Output"];
            output_base64?: components["schemas"]["OutputBase64"];
            output_json?: components["schemas"]["OutputJSON"];
            output_sha256?: components["schemas"]["OptionalHash"];
            delegation?: components["schemas"]["Delegation"];
            parent?: components["schemas"]["Bundle"];
            parent_receipt_id?: components["schemas"]["OptionalHash"];
            /** @description Whether to answer with the bundle. If absent, true unless there is a `parent_receipt_id` or a `segment.after_receipt_id`. */
            bundle?: boolean | null;
            joins?: components["schemas"]["Bundle"][] | null;
            join_receipt_ids?: components["schemas"]["Hash"][] | null;
            answers?: components["schemas"]["Answer"][] | null;
            grant?: components["schemas"]["Text"];
            event?: components["schemas"]["Event"];
            segment?: components["schemas"]["Segment"];
            instance_id?: components["schemas"]["Text"];
            /** @description `linked_list`, `merkle` or `signed_dag`. */
            design?: string | null;
            /** @description `v2-jcs` or `v2`. */
            schema_version?: string | null;
            /** @description `per_session`, `per_turn`, `per_tool_call` or `per_n_tokens`. */
            binding_scope?: string | null;
            lifetime_seconds?: components["schemas"]["Lifetime"];
            lifecycle?: components["schemas"]["Lifecycle"];
            context?: components["schemas"]["Context"];
            audience?: components["schemas"]["Names"];
            attributes?: {
                [key: string]: unknown;
            } | null;
            max_children?: components["schemas"]["Count"];
            terms?: components["schemas"]["Terms"];
            certifications?: components["schemas"]["Names"];
            incident_count?: components["schemas"]["Count"];
            prev_turn_hash?: components["schemas"]["OptionalHash"];
        };
        /** @description Ed25519. */
        Signature: string;
        /**
         * @description What every receipt below must keep to, with whatever those join. An empty list allows nothing.
         *     In a delegation, the parent is added to `allowed_deployers`, and hops count from the child.
         */
        Terms: {
            allowed_deployers?: components["schemas"]["Names"];
            allowed_tools?: components["schemas"]["Names"];
            max_hops?: components["schemas"]["Count"];
        } | null;
        /** @description An empty string counts as absent. */
        Text: string | null;
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
