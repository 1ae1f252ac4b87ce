// A question or an approval that the session is waiting for.

import React, { useState } from 'react';

import type { Question } from '../types';
import { Button } from './Button';
import { Code } from './Rendered';
import { useServices } from './services';

export function Asking({ question }: { question: Question }) {
  const { model } = useServices();
  const [typed, setTyped] = useState('');
  const answer = (text: string) => model.chat?.post('answer', { id: question.id, text });
  const approval = question.kind === 'approval';

  function submit(event: React.FormEvent) {
    event.preventDefault();
    void model.attempt(() => answer(typed));
  }

  // It never takes the focus: an Enter meant for a cell must not approve anything.
  return (
    <form className="ka-asking" aria-label={approval ? 'Approval' : 'Question'} onSubmit={submit}>
      <p role="alert">{question.text}</p>
      {question.code && <Code source={question.code} />}
      <div className="ka-row">
        {approval ? (
          <>
            <Button look="primary" label="Allow" run={() => answer('allow')} />
            <Button label="Always allow" run={() => answer('always')} />
            <Button label="Deny" run={() => answer('deny')} />
          </>
        ) : (
          question.choices.map(choice => (
            <Button key={choice} label={choice} run={() => answer(choice)} />
          ))
        )}
      </div>
      {!approval && (
        <div className="ka-row">
          <input
            aria-label="Your answer"
            type={question.kind === 'password' ? 'password' : 'text'}
            autoComplete="off"
            value={typed}
            onChange={event => setTyped(event.target.value)}
          />
          <button className="ka-button ka-primary">Answer</button>
        </div>
      )}
    </form>
  );
}
