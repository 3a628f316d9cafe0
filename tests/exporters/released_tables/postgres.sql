CREATE TABLE public.openfeature_events (
    event_id text NOT NULL,
    kind text NOT NULL,
    context_kind text NOT NULL,
    user_key text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    key text NOT NULL,
    variation text,
    value jsonb,
    is_default boolean,
    version text,
    source text,
    tracking_value double precision,
    tracking_details jsonb,
    evaluation_context jsonb
);
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000000', 'feature', 'user', 'ann', '2026-12-25 12:19:40.772+00', 'checkout', 'on', 'true', false, '7', 'SERVER', NULL, NULL, NULL);
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000001', 'feature', 'anonymousUser', 'visitor-7', '2026-12-25 12:19:40.772+00', 'layout', 'wide', '{"columns": [3, null, "x"]}', false, '', 'SERVER', NULL, NULL, NULL);
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000002', 'feature', 'user', 'José 😀', '2026-12-25 12:19:40.772+00', 'banner', 'blue', '"bleu é"', false, '', 'SERVER', NULL, NULL, NULL);
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000003', 'feature', 'user', 'ann', '2026-12-25 12:19:40.772+00', 'missing', 'SdkDefault', '3', true, '', 'SERVER', NULL, NULL, NULL);
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000004', 'tracking', 'user', 'ann', '2026-12-25 12:19:40.772+00', 'purchase', NULL, NULL, NULL, NULL, NULL, 99.77, '{"note": "it''s \"two\"\nlines\\", "items": [1, "two"], "value": 99.77, "currency": "EUR"}', '{"plan": "pro", "shipping": {"country": "DE"}, "targetingKey": "ann"}');
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000005', 'tracking', 'user', 'José 😀', '2026-12-25 12:19:40.772+00', 'purchase', NULL, NULL, NULL, NULL, NULL, 0, '{"value": 0}', '{"targetingKey": "José 😀"}');
INSERT INTO public.openfeature_events VALUES ('05464761937c02c763f9000000000006', 'tracking', 'user', '', '2026-12-25 12:19:40.773+00', 'visit', NULL, NULL, NULL, NULL, NULL, NULL, '{}', '{"targetingKey": ""}');
ALTER TABLE ONLY public.openfeature_events
    ADD CONSTRAINT openfeature_events_pkey PRIMARY KEY (event_id);
